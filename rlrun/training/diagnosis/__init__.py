"""What went wrong in a run, in plain words: the recorded figures, and the rules that read them."""
