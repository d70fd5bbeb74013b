package spool

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestLongStreamsGoToAFileWithoutAName(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	text := strings.Repeat("0123456789", 100_000)
	var b Buffer
	defer b.Close()
	for piece := range slices.Chunk([]byte(text), 1001) {
		if _, err := b.Write(piece); err != nil || b.tail.Len() > maxInMemory {
			t.Fatalf("%d bytes are held; %v", b.tail.Len(), err)
		}
	}
	for range 2 {
		if got, err := io.ReadAll(b.Reader()); err != nil || string(got) != text || b.Size() != int64(len(text)) {
			t.Fatalf("read %d of %d bytes; %v", len(got), b.Size(), err)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}
