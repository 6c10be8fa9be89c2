"""The run folder: status, checkpoint, journal, results and TensorBoard."""
