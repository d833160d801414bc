"""Stand-ins for Intel's I/O adapters. They pass on only the bits that they were told of."""

import numpy as np
import stand_in_chip  # noqa: F401
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol


class _Adapter(AbstractProcess):
    def __init__(self, *, shape, num_message_bits=0):
        super().__init__(bits=num_message_bits)
        self.inp, self.out = InPort(shape), OutPort(shape)


class PyToNxAdapter(_Adapter):
    pass


class PyToN3ConvAdapter(_Adapter):
    def __init__(self, *, shape, num_message_bits, compression):
        assert len(shape) == 3
        assert compression.name == "DENSE"
        super().__init__(shape=shape, num_message_bits=num_message_bits)


class NxToPyAdapter(_Adapter):
    pass


class _Model(PyLoihiProcessModel):
    inp = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self):
        spikes, bits = self.inp.recv().astype(np.int32), self.proc_params["bits"]
        self.out.send(self.cut(spikes, 32 - bits) if bits else spikes != 0)

    def cut(self, spikes, unused):
        return spikes << unused >> unused


@implements(proc=PyToNxAdapter, protocol=LoihiProtocol)
@requires(CPU)
class DenseEntry(_Model):
    pass


@implements(proc=PyToN3ConvAdapter, protocol=LoihiProtocol)
@requires(CPU)
class ConvEntry(_Model):
    pass


@implements(proc=NxToPyAdapter, protocol=LoihiProtocol)
@requires(CPU)
class Exit(_Model):
    def cut(self, spikes, unused):
        return spikes & 0xFFFFFF
