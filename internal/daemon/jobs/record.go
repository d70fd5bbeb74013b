package jobs

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ssmd/ssmd/internal/fault"
)

const recordVersion = "ssmd-job 1"

// State says how a job stands.
type State int

// The states.
const (
	// Unreadable is that of a record from a later release.
	Unreadable State = iota
	Running
	Exited
	Killed
	TimedOut
	Lost
)

// Job is what a node's record says.
type Job struct {
	Name, ID, Command string
	Started, Ended    time.Time
	// Status is valid once Ended is.
	Status int64

	fingerprint []string
	limit       int64
	grace       time.Duration
	sizes       [2]int64 // of stdout and stderr, at the end
	cut         [2]bool
	stoppedBy   string
	foreign     bool
	abandoned   bool
	// running is no part of the record, but of the report that it came in.
	running bool
}

// read takes in one line. It ignores what it does not know, so that a later release can add lines.
func (j *Job) read(line string) {
	key, rest, _ := strings.Cut(line, " ")
	words := append(strings.Fields(rest), "", "", "", "")
	number := func(i int) int64 {
		n, _ := strconv.ParseInt(words[i], 10, 64) // zero if the node lies
		return n
	}
	switch key {
	case "ssmd-job":
		j.foreign = line != recordVersion
	case "id":
		j.ID = words[0]
	case "fingerprint":
		j.fingerprint = words[:len(aspects)]
	case "command":
		text, _ := base64.StdEncoding.DecodeString(words[0])
		j.Command = string(text)
	case "limit":
		j.limit = number(0)
	case "grace":
		j.grace, _ = time.ParseDuration(words[0] + "s")
	case "started":
		j.Started = time.Unix(number(0), 0)
	case "cut":
		j.cut[0] = j.cut[0] || words[0] == "stdout"
		j.cut[1] = j.cut[1] || words[0] == "stderr"
	case "stopped":
		if j.Ended.IsZero() {
			j.stoppedBy = words[0]
		}
	case "ended":
		if words[3] != "" { // a line can be torn by a crash
			j.Ended, j.Status, j.sizes = time.Unix(number(0), 0), number(1), [2]int64{number(2), number(3)}
		}
	case "abandoned":
		j.abandoned = true
	case "running":
		j.running = true
	}
}

func (j *Job) readReport(report string) {
	j.running = false
	for line := range strings.SplitSeq(report, "\n") {
		j.read(line)
	}
}

// State never guesses: a job with no end in its record, and no supervisor to write one, is lost.
func (j *Job) State() State {
	switch {
	case j.foreign:
		return Unreadable
	case j.Ended.IsZero() && j.running:
		return Running
	case j.Ended.IsZero():
		return Lost
	case j.stoppedBy == "kill":
		return Killed
	case j.stoppedBy == "timeout":
		return TimedOut
	}
	return Exited
}

// Cut reports whether the output went on beyond the record.
func (j *Job) Cut() bool { return j.cut[0] || j.cut[1] }

// check returns why the job is not the one that a caller means. Either argument may be empty.
func (j *Job) check(id string, fingerprint []string) error {
	var differing []string
	for i := range min(len(fingerprint), len(j.fingerprint)) {
		if fingerprint[i] != j.fingerprint[i] {
			differing = append(differing, aspects[i])
		}
	}
	switch {
	case j.foreign:
		return &fault.Error{Reason: fault.Unsupported, Cause: fmt.Sprintf("the job %s was started by a later release of ssmd", j.Name), Hint: "upgrade the daemon"}
	case j.abandoned:
		return &fault.Error{Reason: fault.JobError, Cause: fmt.Sprintf("the job %s was not started, as its record could not be synced to disk", j.Name)}
	case id != "" && j.ID != "" && id != j.ID:
		return &fault.Error{Reason: fault.JobNotFound, Cause: fmt.Sprintf("the job %s has been removed, and another has its name", j.Name)}
	case len(differing) > 0:
		return &fault.Error{
			Reason: fault.JobConflict,
			Cause:  fmt.Sprintf("the job %s exists with another %s, so nothing was run", j.Name, strings.Join(differing, " and ")),
			Hint:   "choose another name, or see `ssmd job attach` and `ssmd job remove`",
		}
	}
	return nil
}

// verdict returns why a job that is over has no plain exit status, given the bytes that were read of each stream.
func (j *Job) verdict(read [2]int64) error {
	e := &fault.Error{MayHaveStarted: true}
	switch {
	case j.State() == Lost:
		return j.lost()
	case j.State() == TimedOut:
		e.Reason, e.Cause = fault.Timeout, fmt.Sprintf("the job %s was ended at its time limit", j.Name)
	case j.Cut() || read[0] < j.sizes[0] || read[1] < j.sizes[1]:
		e.Reason, e.JobStatus = fault.JobOutputCut, new(j.Status)
		e.Cause = fmt.Sprintf("the job %s ended with status %d, but its output is incomplete, as %s", j.Name, j.Status, j.whyCut())
		e.Hint = "for a later job, raise --max-record, make room, or send the output to a file"
	default:
		return nil
	}
	return e
}

func (j *Job) whyCut() string {
	for stream, cut := range j.cut {
		if cut && j.sizes[stream] >= j.limit {
			return fmt.Sprintf("it passed the limit of %d bytes", j.limit)
		}
	}
	return "the node could not store it; is its disk full?"
}

func (j *Job) lost() *fault.Error {
	return &fault.Error{
		Reason: fault.JobLost, MayHaveStarted: true,
		Cause: fmt.Sprintf("the job %s is lost: a reboot or a kill cut it short, and it is not run again", j.Name),
		Hint:  "check the node; `ssmd job remove` then frees the name",
	}
}
