package shaders

import (
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Image is a set of kernels compiled for one kind of device. Each kernel has a file of its own, so that a change to
// one leaves the others alone in the repository's history.
type Image struct {
	Name    string
	Kernels []*Kernel
	Source  func(*Kernel) string
}

// Has reports whether a kernel is among the image's.
func (im *Image) Has(k *Kernel) bool {
	return slices.ContainsFunc(im.Kernels, func(own *Kernel) bool { return own.Name == k.Name })
}

// Folder is where the image is kept, relative to this package.
func (im *Image) Folder() string { return "compiled/" + im.Name }

// Path is that of a kernel's code, which is compressed with gzip.
func (im *Image) Path(k *Kernel) string { return im.Folder() + "/" + k.Name + ".gz" }

// DigestsPath is that of the list that has the Digest of each compiled kernel.
func (im *Image) DigestsPath() string { return im.Folder() + "/digests.txt" }

// Digest is a line that names a kernel and identifies its source.
func (im *Image) Digest(k *Kernel) string {
	return fmt.Sprintf("%x %s\n", sha256.Sum256([]byte(im.Source(k))), k.Name)
}

// Current reports whether the embedded code of a kernel was compiled from its present source.
func (im *Image) Current(k *Kernel) bool {
	digests, err := files.ReadFile(im.DigestsPath())
	return err == nil && strings.Contains(string(digests), im.Digest(k))
}

// Code is the compiled form of a kernel.
func (im *Image) Code(k *Kernel) ([]byte, error) {
	file, err := files.Open(im.Path(k))
	if err != nil {
		return nil, err
	}
	code, err := gzip.NewReader(file) // an embedded file needs no closing
	if err != nil {
		return nil, err
	}
	return io.ReadAll(code)
}
