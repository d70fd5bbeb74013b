package phases

import (
	"container/list"
	"crypto/sha256"
	"encoding/binary"
)

// The records of a cmdChunks frame. Each has a 16-bit number.
const (
	recordLiteral   = 'L' // that many bytes follow
	recordKeep      = 'K' // moves the literal before it into that slot
	recordReference = 'R'
	recordForget    = 'F'
	recordOpen      = '(' // what lies between these two is to be base64-encoded
	recordClose     = ')'
	recordVerify    = 'V' // the piece's SHA-256 follows
)

func appendRecord(records []byte, kind byte, number int, data []byte) []byte {
	return append(binary.BigEndian.AppendUint16(append(records, kind), uint16(number)), data...)
}

type chunkKey [16]byte

// chunkIndex knows which chunks the runner holds. It keeps none of their bytes.
type chunkIndex struct {
	byKey  map[chunkKey]*list.Element
	recent list.List // of keptChunk, the least recently used last
	bytes  int
	free   []int
}

type keptChunk struct {
	key        chunkKey
	slot, size int
}

func (x *chunkIndex) find(key chunkKey) (slot int, ok bool) {
	element, ok := x.byKey[key]
	if !ok {
		return 0, false
	}
	x.recent.MoveToFront(element)
	return element.Value.(keptChunk).slot, true
}

// keep adds the records that have the runner hold a chunk, and forget others to make room.
func (x *chunkIndex) keep(records []byte, key chunkKey, data []byte) []byte {
	for x.recent.Len() >= maxChunks || x.bytes+len(data) > maxChunkBytes {
		old := x.recent.Remove(x.recent.Back()).(keptChunk)
		delete(x.byKey, old.key)
		x.bytes, x.free = x.bytes-old.size, append(x.free, old.slot)
		records = appendRecord(records, recordForget, old.slot, nil)
	}
	slot := x.recent.Len()
	if last := len(x.free) - 1; last >= 0 {
		slot, x.free = x.free[last], x.free[:last]
	}
	if x.byKey == nil {
		x.byKey = map[chunkKey]*list.Element{}
	}
	x.byKey[key], x.bytes = x.recent.PushFront(keptChunk{key, slot, len(data)}), x.bytes+len(data)
	return appendRecord(appendRecord(records, recordLiteral, len(data), data), recordKeep, slot, nil)
}

// recipe is one piece of stdin on its way: first the chunks that the runner
// lacks, over as many frames as it takes, then how to put them together.
type recipe struct {
	parts   []part
	keys    []chunkKey
	sum     [sha256.Size]byte
	offered int
}

func newRecipe(piece []byte) *recipe {
	r := &recipe{parts: cut(piece), sum: sha256.Sum256(piece)}
	for _, p := range r.parts {
		sum := sha256.Sum256(p.data)
		r.keys = append(r.keys, chunkKey(sum[:]))
	}
	return r
}

// next returns the records of the next frame, of about frameSize bytes.
func (r *recipe) next(index *chunkIndex, frameSize int) (records []byte, last bool) {
	for ; r.offered < len(r.parts); r.offered++ {
		if len(records) >= frameSize {
			return records, false
		}
		if p, key := r.parts[r.offered], r.keys[r.offered]; p.kind == recordKeep {
			if _, ok := index.find(key); !ok {
				records = index.keep(records, key, p.data)
			}
		}
	}
	for i, p := range r.parts {
		if slot, ok := index.find(r.keys[i]); ok {
			records = appendRecord(records, recordReference, slot, nil)
		} else if p.data != nil { // too short to keep, or pushed out meanwhile by other operations
			records = appendRecord(records, recordLiteral, len(p.data), p.data)
		} else {
			records = appendRecord(records, p.kind, 0, nil)
		}
	}
	return appendRecord(records, recordVerify, 0, r.sum[:]), true
}
