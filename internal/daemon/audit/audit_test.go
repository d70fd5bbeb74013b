package audit

import (
	"encoding/json"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
)

// withFileSizeLimit stands in for a disk that fills.
func withFileSizeLimit(t *testing.T, size uint64, write func()) {
	t.Helper()
	signal.Ignore(syscall.SIGXFSZ)
	var old syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: old.Max}))
	write()
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTornLineSpoilsNoLaterOne(t *testing.T) {
	for _, restart := range []bool{false, true} {
		config := Config{File: t.TempDir() + "/audit"}
		log, err := Open(config)
		must(t, err)
		var torn, refused error
		withFileSizeLimit(t, 20, func() { torn, refused = log.Write("start", Entry{}), log.Write("end", Entry{}) })
		if torn == nil || refused == nil {
			t.Fatalf("the writes gave %v and %v", torn, refused)
		}
		if restart {
			must(t, log.Close())
			log, err = Open(config)
			must(t, err)
		}
		must(t, log.Write("start", Entry{}))
		must(t, log.Write("end", Entry{}))
		must(t, log.Close())
		text, err := os.ReadFile(config.File)
		must(t, err)
		lines := strings.Split(string(text), "\n")
		if len(lines) != 4 || len(lines[0]) != 20 || !json.Valid([]byte(lines[1])) || !json.Valid([]byte(lines[2])) {
			t.Errorf("the file holds %q", text)
		}
	}
}
