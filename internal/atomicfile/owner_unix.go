//go:build unix

package atomicfile

import (
	"io/fs"
	"os"
	"syscall"
)

// keepOwner makes two calls, because a user may choose among their groups while only root may give a file away.
func keepOwner(path string, old fs.FileInfo) {
	if stat, ok := old.Sys().(*syscall.Stat_t); ok {
		_ = os.Chown(path, -1, int(stat.Gid))
		_ = os.Chown(path, int(stat.Uid), -1)
	}
}
