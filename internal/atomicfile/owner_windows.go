package atomicfile

import "io/fs"

// keepOwner leaves the file with the owner and the access list that its folder gives it.
func keepOwner(string, fs.FileInfo) {}
