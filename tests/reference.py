"""A plain simulator, written from the equations in docs/network.md. It shares no engine code."""

import numpy as np

from snnkit.network import LIF, Delta, Graded, Sigma, SoftResetIF


def reference(network, spikes):
    """Run one sample `[steps, ...]`. Give each population's spikes and state at every step."""
    steps = len(spikes)
    inbox = {p.name: np.zeros((steps + 64, p.size), np.int64) for p in network.populations}
    state = {p.name: dict.fromkeys(p.neuron.variables, 0) for p in network.populations}
    sent = {p.name: [] for p in network.populations}
    traces = {p.name: {v: [] for v in p.neuron.variables} for p in network.populations}
    wires = {id(c): c.synapses(*network.shapes(c)) for c in network.connections}
    for t in range(steps):
        for p in network.firing_order:
            if p.name == network.input:
                out = spikes[t].astype(np.int64)
            else:
                out = _step(p.neuron, state[p.name], inbox[p.name][t].reshape(p.shape))
            sent[p.name].append(out)
            for variable, trace in traces[p.name].items():
                trace.append(np.broadcast_to(state[p.name][variable], p.shape))
            for c in network.outgoing(p.name):
                wire = wires[id(c)]
                sums = np.zeros((64, network[c.target].size), np.int64)
                np.add.at(sums, (wire.delays, wire.targets), wire.weights * out.flat[wire.sources])
                exp = c.weight_exp
                inbox[c.target][t : t + 64] += sums << exp if exp >= 0 else sums >> -exp
    return {name: np.array(rows) for name, rows in sent.items()}, traces


def _towards_zero(x, kept):
    return np.sign(x) * (np.abs(x) * kept // 4096)


def _lif(state, x, du, dv, threshold, bias):
    u = _towards_zero(state["u"], 4095 - du) + 64 * x
    u = np.where(u > 2**23, u - 2**24, np.where(u <= -(2**23), u + 2**24, u))
    v = np.clip(_towards_zero(state["v"], 4096 - dv) + u + bias, 1 - 2**23, 2**23 - 1)
    spike = (v > 64 * threshold).astype(np.int64)
    state.update(u=u, v=v * (1 - spike))
    return spike


def _step(n, state, x):
    if isinstance(n, LIF):
        return _lif(state, x, n.du, n.dv, n.threshold, n.bias_mant * 2**n.bias_exp)
    if isinstance(n, SoftResetIF):
        x = x + n.bias - n.threshold * state["spiked"]
        state["spiked"] = _lif(state, x, 0, 4095, n.threshold - 1, 64 * n.head_start)
        return state["spiked"]
    if isinstance(n, Graded):
        x = x + n.bias
        return x * ((x if n.relu else abs(x)) > n.threshold)
    if isinstance(n, Sigma):
        state["sigma"] = state["sigma"] + x
        return state["sigma"]
    scale = 2 ** (n.spike_exp + n.state_exp)
    if isinstance(n, Delta):
        act = x * scale
    else:
        state["sigma"] = state["sigma"] + x
        act = state["sigma"] + n.bias * scale
        act = np.maximum(act, 0) if n.relu else act
    delta = act - state["act"] + state["residue"]
    error = state["error"] + delta * n.cum_error
    out = delta * (abs(error if n.cum_error else delta) >= n.threshold * scale)
    state.update(act=act, residue=delta - out, error=error * (out == 0))
    return out >> n.state_exp
