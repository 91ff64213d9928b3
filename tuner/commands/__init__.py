"""Parts of the command line. Heavy imports wait inside the commands, so that help is quick."""
