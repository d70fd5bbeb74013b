package memory

import (
	"slices"
	"sync"
	"time"
)

// lane delivers messages to one reader, each after its own delay.
type lane struct {
	changed chan struct{}

	mu       sync.Mutex
	inFlight []parcel // by arrival
	err      error
}

type parcel struct {
	message []byte
	arrival time.Time
}

func newLane() *lane { return &lane{changed: make(chan struct{}, 1)} }

func (l *lane) send(message []byte, delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return
	}
	sent := parcel{slices.Clone(message), time.Now().Add(delay)}
	place := len(l.inFlight)
	for place > 0 && l.inFlight[place-1].arrival.After(sent.arrival) {
		place--
	}
	l.inFlight = slices.Insert(l.inFlight, place, sent)
	if place == 0 {
		l.notify()
	}
}

// close loses what is in flight, and reports whether the lane was open.
func (l *lane) close(err error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return false
	}
	l.err, l.inFlight = err, nil
	l.notify()
	return true
}

func (l *lane) notify() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *lane) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

func (l *lane) receive() ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.err == nil {
		var arrived <-chan time.Time
		if len(l.inFlight) > 0 {
			first := l.inFlight[0]
			if !first.arrival.After(time.Now()) {
				l.inFlight = l.inFlight[1:]
				return first.message, nil
			}
			arrived = time.After(time.Until(first.arrival))
		}
		l.mu.Unlock()
		select {
		case <-l.changed:
		case <-arrived:
		}
		l.mu.Lock()
	}
	return nil, l.err
}
