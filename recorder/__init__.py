"""Making episodes and keeping them: the emulator, the Gymnasium wrapper and the log."""
