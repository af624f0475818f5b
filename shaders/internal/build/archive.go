//go:build unix

package main

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os/exec"
)

type entry struct {
	name string
	code []byte
}

// writeArchive runs the zstd program, because Go's encoder leaves a quarter more.
func writeArchive(path string, entries []entry) error {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, e := range entries {
		if err := archive.WriteHeader(&tar.Header{Name: e.name, Mode: 0o644, Size: int64(len(e.code))}); err != nil {
			return err
		}
		if _, err := archive.Write(e.code); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	// Told the size, zstd asks the reader for no larger a window than that.
	command := exec.Command("zstd", "-19", "-q", "-f", fmt.Sprint("--stream-size=", content.Len()), "-o", path)
	command.Stdin = &content
	if complaints, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("zstd: %w: %s", err, complaints)
	}
	return nil
}
