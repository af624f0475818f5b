package main

import (
	"os"
	"path/filepath"
	"testing"
)

// batchV1 has a job file with its inputs, the folder that the first release made of it, and the NATS message that it
// sent for the first row. Never write these again: they stand for what users have.
var batchV1, _ = filepath.Abs("testdata/batch-v1")

// copyBatchV1 copies that into the working folder.
func copyBatchV1(t *testing.T) {
	if err := os.CopyFS(".", os.DirFS(batchV1)); err != nil {
		t.Fatal(err)
	}
}

func TestABatchFolderOfVersion1IsFinished(t *testing.T) {
	inNewFolder(t)
	copyBatchV1(t)
	wantMade(t, quickBatch+"|--image-crf|0")
	wantSameOutputs(t, "out", filepath.Join(batchV1, "out"), 2)

	if err := os.Remove("out/job-acf6fc21.png"); err != nil {
		t.Fatal(err)
	}
	wantMade(t, quickBatch+"|--image-crf|0", "job-acf6fc21.png")
	if seed := recordsIn(t, "out")[1].Seed; seed != 261156517 {
		t.Errorf("the folder's random seed has become %d", seed)
	}
}
