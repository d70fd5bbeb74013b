package phases

import (
	"archive/zip"
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// script is like an Ansible payload: text around a zip file in base64, whose entries carry the time of the build.
func script(t *testing.T, built time.Time) []byte {
	t.Helper()
	var archive bytes.Buffer
	writer, noise := zip.NewWriter(&archive), rand.NewChaCha8([32]byte{})
	for i := range 60 {
		header := &zip.FileHeader{Name: fmt.Sprint("library/", i, ".py")}
		header.ModifiedTime = uint16(built.Minute()) << 5 //nolint:staticcheck // Modified would add a field that Python's zipfile does not write
		content := make([]byte, 2000)
		_, _ = noise.Read(content)
		entry, err := writer.CreateHeader(header)
		if err == nil {
			_, err = entry.Write(content)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	return fmt.Appendf(nil, "run(zip_data='%s')\n", base64.StdEncoding.EncodeToString(archive.Bytes()))
}

func join(parts []part) (data []byte) {
	opened := 0
	for _, p := range parts {
		data = append(data, p.data...)
		switch p.kind {
		case recordOpen:
			opened = len(data)
		case recordClose:
			data = append(data[:opened], base64.StdEncoding.EncodeToString(data[opened:])...)
		}
	}
	return data
}

// A busy machine can deliver one stdin in several pieces.
func TestAScriptRepeatsWhereverItIsSplit(t *testing.T) {
	known := map[string]bool{}
	for _, p := range cut(script(t, time.Unix(0, 0))) {
		known[string(p.data)] = true
	}
	later := script(t, time.Unix(600, 0))
	for _, split := range []int{0, 20, 4097, 65536, 65537, 65538, 65539, len(later) - 2000} {
		parts, fresh := append(cut(later[:split]), cut(later[split:])...), 0
		if !bytes.Equal(join(parts), later) {
			t.Errorf("split at %d, it is not rebuilt", split)
		}
		for _, p := range parts {
			if !known[string(p.data)] {
				fresh += len(p.data)
			}
		}
		if fresh > len(later)/20 {
			t.Errorf("split at %d, %d of its %d bytes are new", split, fresh, len(later))
		}
	}
}
