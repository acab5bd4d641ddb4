"""What every kind of array shares: the tape, backward, storage types, and calling an operator."""
