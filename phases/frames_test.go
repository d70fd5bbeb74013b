package phases

import (
	"bytes"
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const nonce = "c0ffee00"

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a flag on the command line still wins
	m.Run()
}

// parsed is all that a parser makes of its input, with frames in brackets.
func parsed(pieces ...[]byte) string {
	var seen strings.Builder
	p := newParser(nonce)
	for _, piece := range pieces {
		if err := p.feed(piece, func(m message) error {
			fmt.Fprintf(&seen, "[%c %d %s]", m.kind, m.op, m.text)
			return nil
		}, func(noise []byte) { seen.Write(noise) }); err != nil {
			return seen.String() + " error: " + err.Error()
		}
	}
	return seen.String()
}

func TestParserFindsFramesAmongNoise(t *testing.T) {
	got := parsed([]byte("$ ~c0ffee00 R 0\r\nwall~c0ffe~c0ffee00 O 7 b 1 eA==\n~deadbeef S 1 0\n"))
	if want := "$ [R 0 ]wall~c0ffe[O 7 b 1 eA==]~deadbeef S 1 0\n"; got != want {
		t.Errorf("got %q", got)
	}
	if got := parsed([]byte("~c0ffee00 O 1 "), make([]byte, maxLine)); !strings.Contains(got, "over the limit") {
		t.Errorf("an endless frame gave %.80q", got)
	}
}

func TestParserIgnoresHowItsInputIsSplit(t *testing.T) {
	fragment := rapid.SampledFrom([]string{"~c0ffee00 O 1 b 3 YWJj\n", "~c0ffee00 S 22 0\r\n", "~c0ffee00 ", "~c0f", "~", "\n", "\r", "P 3", "$ ", "\x1b[0m"})
	rapid.Check(t, func(t *rapid.T) {
		input := []byte(strings.Join(rapid.SliceOf(fragment).Draw(t, "input"), ""))
		var pieces [][]byte
		for rest := input; len(rest) > 0; {
			n := rapid.IntRange(1, min(len(rest), 30)).Draw(t, "piece")
			pieces, rest = append(pieces, rest[:n]), rest[n:]
		}
		if whole, split := parsed(input), parsed(pieces...); whole != split {
			t.Fatalf("whole %q, split %q", whole, split)
		}
	})
}

func FuzzRunnerOutput(f *testing.F) {
	f.Add([]byte("~c0ffee00 B 1\n~c0ffee00 O 1 b 3 YWJj\n~c0ffee00 o 1 3\n~c0ffee00 e 1 0\n~c0ffee00 S 1 0\n"), uint(9))
	f.Add([]byte("x~c0ffee00 E 1 y 1 =}...\n~c0ffee00 A 1 99\n"), uint(3))
	f.Fuzz(func(t *testing.T, input []byte, at uint) {
		at %= uint(len(input) + 1)
		if whole, split := parsed(input), parsed(input[:at], input[at:]); whole != split {
			t.Errorf("whole %q, split %q", whole, split)
		}
		r := ready(t)
		r.start("true")
		r.m.Output(r.now, input)
	})
}

func TestDenseEncodingAvoidsWhatThePathDamages(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOf(rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte("=\n\r\x04\xef\xbf\xbd.")))).Draw(t, "data")
		wire := appendDense(nil, data)
		back, err := decodeDense(wire)
		if err != nil || !bytes.Equal(back, data) || bytes.ContainsAny(wire, "\n\r\x04") || bytes.IndexByte(wire, 0xef) >= 0 {
			t.Fatalf("%q went as %q and came back as %q, %v", data, wire, back, err)
		}
	})
}

func TestInflationIsBounded(t *testing.T) {
	if _, err := inflate(deflate(make([]byte, maxInflated+1))); err == nil {
		t.Error("an oversized frame was inflated")
	}
}
