package cli

import (
	"testing"
	"time"

	"github.com/ssmd/ssmd/client"
)

func TestWindowsStatusNeverBecomesSuccess(t *testing.T) {
	for status, want := range map[int64]int{3: 3, 256: 1, 3010: 194, 0xC0000100: 1, 0xFFFFFFFF: 255} {
		if got := statusOf(&client.ExitError{Status: status}); got != want {
			t.Errorf("%d became %d", status, got)
		}
	}
}

func TestProgressLine(t *testing.T) {
	if got := progressLine("/a/b\x1b[2J", 5<<20, 20<<20, 2*time.Second); got != "b [#####               ]  25%  5.0 MiB  2.5 MiB/s  6s left" {
		t.Errorf("got %q", got)
	}
}
