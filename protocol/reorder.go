package protocol

// reorderBuffer puts the agent's frames back in sequence.
type reorderBuffer struct {
	next  int64
	held  map[int64]Frame
	bytes int

	maxFrames int64
	maxBytes  int
}

type arrival int

const (
	arrivalFresh arrival = iota
	arrivalDuplicate
	arrivalRefused // no room: left unacknowledged, so the agent sends it again
)

func (r *reorderBuffer) add(f Frame) arrival {
	if _, held := r.held[f.Sequence]; held || f.Sequence < r.next {
		return arrivalDuplicate
	}
	ahead := f.Sequence - r.next
	if ahead >= r.maxFrames || ahead > 0 && r.bytes+len(f.Payload) > r.maxBytes {
		return arrivalRefused
	}
	if r.held == nil {
		r.held = map[int64]Frame{}
	}
	r.held[f.Sequence] = f
	r.bytes += len(f.Payload)
	return arrivalFresh
}

// pop returns the next frame in sequence, if it has arrived.
func (r *reorderBuffer) pop() (Frame, bool) {
	f, ok := r.held[r.next]
	if ok {
		delete(r.held, r.next)
		r.bytes -= len(f.Payload)
		r.next++
	}
	return f, ok
}
