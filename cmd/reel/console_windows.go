package main

import "os"

// catchLibraries does nothing, since a DLL's C runtime keeps its own handle of standard error.
func (*console) catchLibraries(*os.File) error { return nil }
