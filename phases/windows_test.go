package phases

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func (r *rig) shows(number int64, frame string) {
	r.m.Heard(r.now)
	r.m.Output(r.now, []byte("\r\n"+formatRecord(nonce, number, "~"+nonce+" "+frame+"|")+"\x1b[0K"))
}

func TestPowerShellIsRecognisedAndItsStatusKeptWhole(t *testing.T) {
	for _, sign := range []string{
		`PS C:\Windows\system32>`, "Windows PowerShell\r\nCopyright", "custom> \r\n    + CategoryInfo          : ParserError: (:) []",
	} {
		r := opened(t)
		r.m.Output(r.now, []byte(sign))
		probe := r.wait(time.Second)
		r.m.Output(r.now, []byte(probe))
		if !strings.HasPrefix(probe, "$n=") || strings.ContainsAny(probe, "\n\x04") || r.m.State() != Probe {
			t.Fatalf("after %q it typed %q, and is in %v", sign, probe, r.m.State())
		}
		r.shows(0, "R 0")
		for line := range strings.SplitSeq(r.wait(0), "\r") {
			if len(line) > maxRecord {
				t.Fatalf("a line of the runner has %d characters", len(line))
			}
		}
		r.shows(1, "H 0 powershell deflate Windows -1 ssm-user")
		op := r.start("exit -1")
		for i, frame := range []string{"o 1 0", "e 1 0", "S 1 4294967295"} {
			r.shows(int64(i+2), frame)
		}
		if got := op.Outcome(); op.State() != Done || got.Status != math.MaxUint32 || got.Signal != 0 {
			t.Errorf("got %+v", got)
		}
	}
}

func TestConsoleRecoversFromAnyScreen(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, now := &console{nonce: nonce, early: map[int64][]byte{}}, time.Unix(1, 0)
		count := rapid.Int64Range(1, 30).Draw(t, "records")
		var got, want string
		show := func(screen string) {
			at := rapid.IntRange(0, len(screen)).Draw(t, "split")
			got += string(c.feed(now, []byte(screen[:at]))) + string(c.feed(now, []byte(screen[at:])))
		}
		record := func(n int64) string { return formatRecord(nonce, n, fmt.Sprint("line ", n, "|")) }
		for n := range count {
			whole, cut := record(n), rapid.IntRange(1, len(record(n))-1).Draw(t, "cut")
			want += fmt.Sprintln("line", n)
			show(rapid.SampledFrom([]string{
				whole + "\x1b[0K\r\n", "", whole + whole, whole[:cut] + "\x1b[0K\r" + whole, whole[:cut] + "\r\n" + whole[cut:],
				whole[:cut] + "\x1b[?25l\x1b]0;{t}\a" + whole[cut:], strings.Replace(whole, "line", "lime", 1), "\x1b[1;1H\x1b[2J" + record(n/2),
			}).Draw(t, "screen"))
		}
		for show(record(count - 1)); c.next < count; now = now.Add(askAgain) {
			var from, to int64
			if _, err := fmt.Sscanf(string(c.acknowledge(&alarm{now: now}, nil)), "#a 0 %d %d", &from, &to); err != nil || to <= from {
				t.Fatalf("record %d is not asked for", c.next)
			}
			for ; from < to; from++ {
				show(record(from))
			}
		}
		if got != want {
			t.Fatalf("got %q", got)
		}
	})
}

func TestConsoleAsksForALostRecordOnce(t *testing.T) {
	c, now := &console{nonce: nonce, early: map[int64][]byte{}}, time.Unix(1, 0)
	var asked []string
	arrive := func(from, to int64) {
		for n := from; n < to; n++ {
			now = now.Add(askAgain / 10)
			c.feed(now, []byte(formatRecord(nonce, n, "x")))
			var first, end int64
			if _, err := fmt.Sscanf(string(c.acknowledge(&alarm{now: now}, nil)), "#a 0 %d %d", &first, &end); err == nil && end > first {
				asked = append(asked, fmt.Sprint(first, "-", end))
			}
		}
	}
	arrive(640, 645)
	arrive(0, 300) // slowly, and then the screen loses some again
	arrive(400, 405)
	arrive(300, 350)
	now = now.Add(askAgain) // this time no later record shows the loss
	arrive(644, 645)
	arrive(350, 640)
	if got, want := strings.Join(asked, " "), "0-640 300-400 350-400 405-640"; got != want || c.next != 645 {
		t.Errorf("with %d records, it has asked %d times: %.60s; want %s", c.next, len(asked), got, want)
	}
}

func TestCLIXMLUnderAnySplit(t *testing.T) {
	const stderr = "# <Objs >kept</Objs>\n#< CLIXML\r\nplain\n" + `<Objs Version="1.1.0.1" xmlns="http://schemas.microsoft.com/powershell/2004/04">` +
		`<Obj S="progress" RefId="0"><MS><S N="a">Preparing modules for first use.</S></MS></Obj>` +
		`<S S="Error">a &lt;b&gt; _x005F_x000A_ _xD83D__xDE00__x000D__x000A_</S><S S="warning">w</S></Objs>after #<`
	for at := range len(stderr) {
		c := &clixml{}
		got := string(c.filter([]byte(stderr[:at]))) + string(c.filter([]byte(stderr[at:]))) + string(c.flush())
		if want := "# <Objs >kept</Objs>\nplain\na <b> _x000A_ 😀\r\nWARNING: w\r\nafter #<"; got != want {
			t.Fatalf("split at %d: %q", at, got)
		}
	}
}

func TestWindowsCommandLine(t *testing.T) {
	got := windowsCommandLine([]string{"", `a\b`, "c d", `e"f`, `g h\`, `i\\"j`})
	if want := `"" a\b "c d" "e\"f" "g h\\" "i\\\\\"j"`; got != want {
		t.Errorf("got %s", got)
	}
}
