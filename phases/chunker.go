package phases

import (
	"bytes"
	"encoding/base64"
	"slices"
)

const (
	// A shorter chunk costs about as much to name as to send.
	minChunk, maxChunk = 24, 16 << 10
	// A run of base64 this long is decoded. It shrinks, and shows what is inside.
	minBase64Run = 1024
	// Up to here a zip header holds the time of the build.
	zipTimeEnd = 16
)

// part is a stretch of stdin, or the start or end of base64.
type part struct {
	kind byte // recordKeep, recordLiteral, recordOpen or recordClose
	data []byte
}

// cut splits data so that what has been seen before gives the same chunks again.
// A format that it does not know only costs bytes.
func cut(data []byte) (parts []part) {
	for len(data) > 0 {
		start, end, decoded := findBase64(data)
		parts = cutArchive(parts, data[:start])
		if decoded != nil {
			parts = append(cutArchive(append(parts, part{kind: recordOpen}), decoded), part{kind: recordClose})
		}
		data = data[end:]
	}
	return parts
}

// isBase64 is a table, as comparisons mispredict at nearly every byte of a run.
var isBase64 = func() (table [256]bool) {
	for _, c := range []byte("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/") {
		table[c] = true
	}
	return table
}()

// findBase64 returns the first long run that encodes back exactly, or the end of data.
func findBase64(data []byte) (start, end int, decoded []byte) {
	for ; start < len(data); start = end + 1 {
		for end = start; end < len(data) && isBase64[data[end]]; {
			end++
		}
		if end-start >= minBase64Run {
			if start == 0 {
				start = groupStart(data[:end])
			}
			end -= (end - start) % 4 // whole groups have no spare bits to lose
			decoded, _ = base64.StdEncoding.AppendDecode(nil, data[start:end])
			return start, end, decoded
		}
	}
	return len(data), len(data), nil
}

// groupStart finds the first whole group of a run that may have begun in an
// earlier piece: from there, it decodes to the most zip headers.
func groupStart(run []byte) (start int) {
	most := 0
	for skip := range 4 {
		decoded, _ := base64.RawStdEncoding.AppendDecode(nil, run[skip:])
		headers := bytes.Count(decoded, []byte("PK\x03\x04")) + bytes.Count(decoded, []byte("PK\x01\x02"))
		if headers > most {
			start, most = skip, headers
		}
	}
	return start
}

// cutArchive cuts a zip file at its entries, and keeps their times out of the chunks.
func cutArchive(parts []part, data []byte) []part {
	for inEntry := false; len(data) > 0; inEntry = true {
		next := nextZipHeader(data)
		if !inEntry || next > 8*maxChunk {
			parts = cutByContent(parts, data[:next])
		} else {
			for chunk := range slices.Chunk(data[:next], maxChunk) {
				parts = addChunk(parts, chunk)
			}
		}
		header := min(len(data), next+zipTimeEnd)
		parts, data = addChunk(parts, data[next:header]), data[header:]
	}
	return parts
}

func nextZipHeader(data []byte) int {
	for at := 0; ; at += 2 {
		i := bytes.Index(data[at:], []byte("PK"))
		if i < 0 {
			return len(data)
		}
		at += i
		if bytes.HasPrefix(data[at+2:], []byte{3, 4}) || bytes.HasPrefix(data[at+2:], []byte{1, 2}) {
			return at
		}
	}
}

// cutByContent cuts where a rolling hash says, so an insertion moves only the cuts near it.
func cutByContent(parts []part, data []byte) []part {
	bits := 7
	if len(data) > 48<<10 {
		bits = 11
	}
	var hash uint32
	start := 0
	for i, c := range data {
		spread := (uint32(c) + 1) * 0x9e3779b1
		hash = hash<<1 + (spread^spread>>15)*0x85ebca6b
		if size := i + 1 - start; size >= maxChunk || size >= 1<<(bits-1) && hash>>(32-bits) == 0 {
			parts, start = addChunk(parts, data[start:i+1]), i+1
		}
	}
	return addChunk(parts, data[start:])
}

func addChunk(parts []part, data []byte) []part {
	switch {
	case len(data) >= minChunk:
		return append(parts, part{recordKeep, data})
	case len(data) > 0:
		return append(parts, part{recordLiteral, data})
	}
	return parts
}
