"""Classes of neuron morphologies."""
