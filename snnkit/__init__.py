"""From a trained DNN or event-camera data to a spiking network on Loihi 2."""
