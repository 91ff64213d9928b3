"""Running a script as python would, with a handler waiting for its compiles."""
