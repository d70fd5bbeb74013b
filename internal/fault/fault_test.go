package fault

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
)

func matches(t *testing.T, path, pattern string) (found []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		found = append(found, fmt.Sprint(match[1:]))
	}
	return slices.Sorted(slices.Values(found))
}

func TestTableAndTroubleshootingPageAgree(t *testing.T) {
	var names, rows []string
	for _, reason := range Reasons() {
		names, rows = append(names, fmt.Sprintf("[%s]", reason)), append(rows, fmt.Sprintf("[%s %v]", reason, reason.Code(false)))
	}
	if declared := matches(t, "reasons.go", `Reason += "(\w+)"`); !slices.Equal(declared, slices.Sorted(slices.Values(names))) {
		t.Errorf("declared: %v\nin the table: %v", declared, names)
	}
	if page := matches(t, "../../docs/troubleshooting.md", "(?m)^\\| `([A-Z3_]+)` \\| (\\w+) \\|"); !slices.Equal(page, slices.Sorted(slices.Values(rows))) {
		t.Errorf("on the page: %v\nin the table: %v", page, rows)
	}
}

func TestWhatMayHaveStartedInvitesNoRetry(t *testing.T) {
	for _, reason := range append(Reasons(), "OF_A_LATER_RELEASE") {
		if code := reason.Code(true); code == codes.Unavailable || code == codes.OK {
			t.Errorf("%s has the code %v", reason, code)
		}
	}
}

func TestWhatNobodyClassifiedMayHaveStarted(t *testing.T) {
	for err, want := range map[error]Reason{errors.New("odd"): Internal, context.Canceled: Cancelled, context.DeadlineExceeded: Timeout} {
		if e := From(err); e.Reason != want || !e.MayHaveStarted || !errors.Is(e, err) {
			t.Errorf("%v became %+v", err, *e)
		}
	}
	original := Invalid("bad")
	if e := From(fmt.Errorf("wrapped: %w", original)); e == original || e.Reason != InvalidArgument || e.MayHaveStarted {
		t.Errorf("got %+v", *e)
	}
}
