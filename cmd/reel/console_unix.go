//go:build unix

package main

import (
	"bufio"
	"errors"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

// catchLibraries turns what GPU drivers print on standard error into log events. Only a crash still goes there as it is.
func (l *console) catchLibraries(stderr *os.File) error {
	saved, err := unix.FcntlInt(stderr.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return err
	}
	original := os.NewFile(uintptr(saved), stderr.Name())
	read, write, err := os.Pipe()
	if err != nil {
		return err
	}
	pipe := int(write.Fd())
	// A long traceback must not wait for the goroutine that empties the pipe.
	err = errors.Join(unix.SetNonblock(pipe, true), debug.SetCrashOutput(original, debug.CrashOptions{}), unix.Dup2(pipe, unix.Stderr), write.Close())
	l.out = original
	l.setFormat("json")
	go func() {
		lines := bufio.NewReader(read)
		for {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			if text := strings.TrimSpace(line); text != "" {
				l.emit(logEvent, text)
			}
		}
	}()
	return err
}
