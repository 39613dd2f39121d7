"""What a run stores, in versioned formats. It is JSON, arrays and tensors: opening a run executes nothing from it."""
