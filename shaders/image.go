package shaders

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// Image is a set of kernels compiled for one kind of device.
type Image struct {
	Name    string
	API     string
	Kernels []*Kernel
	Source  func(*Kernel) string
}

// Has reports whether a kernel is among the image's.
func (im *Image) Has(k *Kernel) bool {
	return slices.ContainsFunc(im.Kernels, func(own *Kernel) bool { return own.Name == k.Name })
}

// Archive is the path, from this package, of the tar file that has the code of all kernels of one source file, for all
// images of the API. Those compress together, and a change to one source leaves the others alone in the repository's
// history. Turing's are apart, since they share little with the others.
func (im *Image) Archive(k *Kernel) string {
	name := path.Base(k.file)
	if strings.HasPrefix(k.Name, string(turing)) {
		name = "turing_" + name
	}
	return "compiled/" + im.API + "/" + name + ".tar.zst"
}

// Folder is where a kernel lies in its Archive, as a file that is named after its Digest.
func (im *Image) Folder(k *Kernel) string { return im.Name + "/" + k.Name }

// Digest identifies a kernel's source.
func (im *Image) Digest(k *Kernel) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(im.Source(k))))
}

// Current reports whether the embedded code of a kernel was compiled from its present source.
func (im *Image) Current(k *Kernel) bool {
	_, digest, err := im.Compiled(k)
	return err == nil && digest == im.Digest(k)
}

// Code is the compiled form of a kernel.
func (im *Image) Code(k *Kernel) ([]byte, error) {
	code, _, err := im.Compiled(k)
	return code, err
}

// Compiled is a kernel's code, with the Digest of the source that it was made from.
func (im *Image) Compiled(k *Kernel) (code []byte, digest string, err error) {
	file, err := files.Open(im.Archive(k)) // an embedded file needs no closing
	if err != nil {
		return nil, "", err
	}
	content, err := zstd.NewReader(file, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, "", err
	}
	defer content.Close()
	archive := tar.NewReader(content)
	for {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil, "", fmt.Errorf("%s of %s: %w", k.Name, im.Name, fs.ErrNotExist)
		}
		if err != nil {
			return nil, "", err
		}
		if path.Dir(entry.Name) == im.Folder(k) {
			code = make([]byte, entry.Size)
			_, err = io.ReadFull(archive, code)
			return code, path.Base(entry.Name), err
		}
	}
}
