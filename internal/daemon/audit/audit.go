// Package audit keeps the record that pooling hides from AWS: one JSON line at
// the start and the end of each operation, and one for each denial.
package audit

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

// maxCommand is the most of a command that a line holds; the hash covers all.
const maxCommand = 4096

// Config says where the record goes.
type Config struct {
	// File is a path, "-" for standard output, or "off".
	File string `yaml:"file"`
	// HashCommands leaves only the hash of a command's text.
	HashCommands bool `yaml:"hash_commands"`
}

// Entry is one line. It has no field for stdin, contents or the values of variables.
type Entry struct {
	Time      time.Time `json:"time"`
	Event     string    `json:"event"` // start, end or denied
	Operation string    `json:"operation,omitempty"`
	Method    string    `json:"method,omitempty"`
	Caller    string    `json:"caller,omitempty"`
	Peer      string    `json:"peer,omitempty"`
	Identity  string    `json:"identity,omitempty"`
	Region    string    `json:"region,omitempty"`
	Target    string    `json:"target,omitempty"`
	Document  string    `json:"document,omitempty"`
	Sessions  []string  `json:"sessions,omitempty"`
	User      string    `json:"user,omitempty"`
	Path      string    `json:"path,omitempty"`
	Command   string    `json:"command,omitempty"`
	// CommandSHA256 is of the line, or of the argv as shell-quoted in Command.
	CommandSHA256 string `json:"command_sha256,omitempty"`

	// Result is "OK" or an error's reason.
	Result         string  `json:"result,omitempty"`
	Detail         string  `json:"detail,omitempty"`
	Status         *int64  `json:"status,omitempty"`
	MayHaveStarted bool    `json:"may_have_started,omitempty"`
	BytesIn        int64   `json:"bytes_in,omitempty"`
	BytesOut       int64   `json:"bytes_out,omitempty"`
	Seconds        float64 `json:"seconds,omitempty"`
}

// Log is safe for concurrent use. A nil Log records nothing.
type Log struct {
	config Config
	mu     sync.Mutex
	file   *os.File
}

// Open returns nil if the record is turned off.
func Open(config Config) (*Log, error) {
	l := &Log{config: config, file: os.Stdout}
	switch config.File {
	case "", "off":
		return nil, nil //nolint:nilnil // a nil Log works
	case "-":
		return l, nil
	}
	l.file = nil
	return l, l.reopen()
}

// reopen follows a rotation.
func (l *Log) reopen() error {
	if l.file != nil {
		held, errHeld := l.file.Stat()
		named, errNamed := os.Stat(l.config.File)
		if l.file == os.Stdout || errHeld == nil && errNamed == nil && os.SameFile(held, named) {
			return nil
		}
		_ = l.file.Close()
	}
	var err error
	l.file, err = os.OpenFile(l.config.File, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	return err
}

// Write adds a line.
func (l *Log) Write(event string, entry Entry) error {
	if l == nil {
		return nil
	}
	entry.Time, entry.Event = time.Now().UTC(), event
	if entry.Command != "" {
		entry.CommandSHA256 = fmt.Sprintf("%x", sha256.Sum256([]byte(entry.Command)))
		if l.config.HashCommands {
			entry.Command, entry.Detail = "", ""
		} else if len(entry.Command) > maxCommand {
			entry.Command = entry.Command[:maxCommand] + "..."
		}
	}
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(entry); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.reopen(); err != nil {
		return err
	}
	_, err := l.file.WriteString(line.String())
	return err
}

// Close ends the use of the log.
func (l *Log) Close() error {
	if l == nil || l.file == os.Stdout {
		return nil
	}
	return l.file.Close()
}
