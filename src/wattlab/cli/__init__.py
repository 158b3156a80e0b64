"""The command line: a thin file per command, which parses, calls the library and prints."""
