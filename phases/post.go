package phases

import "time"

func (op *Op) onExit(now time.Time, status int64) {
	if op.state >= Drain {
		return
	}
	op.outcome.Status = status
	if status < 0 {
		op.outcome.Status, op.outcome.Signal = 128-status, int(-status)
	}
	if op.socket != nil { // one that was never read has no end of its own
		op.outputs[Stdout].ended = true
	}
	if op.sudo.command == nil { // otherwise there may be another attempt
		op.stdin.abandon()
	}
	op.enter(now, Drain)
}

// stepPost runs POST as far as it can go.
func (op *Op) stepPost(alarm *alarm) {
	now := alarm.now
	for {
		switch op.state { //nolint:exhaustive // the other states are not POST's
		case Drain:
			if !op.outputs[Stdout].ended || !op.outputs[Stderr].ended {
				op.awaitDrain(alarm)
				return
			}
			op.enter(now, Verify)
		case Verify:
			if err := op.verify(); err != nil {
				op.send(cmdDone)
				op.abandon(now, err)
				return
			}
			if op.endSudo(now) {
				return
			}
			op.enter(now, Confirm)
		case Confirm:
			// Frames keep their order, so the session is free without waiting for an answer.
			op.send(cmdDone)
			if op.cancelled.IsZero() {
				op.finish(now, nil)
			} else {
				op.finish(now, ErrCancelled)
			}
		default:
			return
		}
	}
}

// awaitDrain cuts streams that a detached process keeps open. A cut is a place
// in the stream, behind all that was written before it; stopping on a timer
// instead would lose output that is merely late.
func (op *Op) awaitDrain(alarm *alarm) {
	if !alarm.dueOrSet(op.killTime()) { // the shell has gone, but its children may be cleaning up
		op.progress = op.killTime()
		return
	}
	if !op.cut && alarm.dueOrSet(op.since.Add(drainGrace)) {
		op.cut, op.outputs[Stdout].marker, op.outputs[Stderr].marker = true, op.endMarker(), op.endMarker()
		op.send(cmdCut, string(op.endMarker()))
	}
	if op.outputs[Stdout].unread.Len()+op.outputs[Stderr].unread.Len() > 0 {
		op.progress = alarm.now // the reader is the slow one
	}
	if op.m.live.overdue(alarm, op.progress, drainTimeout) {
		op.abandon(alarm.now, failure(RunnerDied, "the command exited, but its output did not end within %v", drainTimeout))
	}
}

func (op *Op) verify() error {
	for stream := range op.outputs {
		if out := &op.outputs[stream]; out.received != out.announced {
			return failure(Corrupt, "%d bytes of %v arrived, but the node sent %d", out.received, Stream(stream), out.announced)
		}
	}
	return nil
}
