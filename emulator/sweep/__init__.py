"""A study as one folder of `emulator` commands: spec → jobs → folder → runner."""
