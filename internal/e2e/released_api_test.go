package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/ssmd/ssmd/internal/testbed"
)

const module = "github.com/ssmd/ssmd"

func (r release) checkRPCs(t *testing.T) {
	t.Parallel()
	in(t, testbed.Root(t), testbed.Need(t, "buf"), "breaking", "--against", r.tree)
}

func (r release) checkGoNames(t *testing.T) {
	t.Parallel()
	apidiff, root := testbed.Need(t, "apidiff"), testbed.Root(t)
	testbed.Heavy(t)
	var reported, excused []string
	for line := range strings.Lines(read("testdata/released/excused.txt")) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			excused = append(excused, line)
		}
	}
	packages := strings.Fields(in(t, r.tree, "go", "list", "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./..."))
	packages = slices.DeleteFunc(packages, func(path string) bool { return strings.Contains(path, "/internal/") })
	equal(t, "released packages", len(packages), 6)
	for _, path := range packages {
		exported := t.TempDir() + "/api"
		in(t, r.tree, apidiff, "-w", exported, path)
		for line := range strings.Lines(in(t, root, apidiff, "-incompatible", exported, path)) {
			reported = append(reported, strings.TrimPrefix(path, module+"/")+" "+strings.TrimSpace(line))
		}
	}
	for _, line := range reported {
		if !slices.Contains(excused, line) {
			t.Errorf("a break: %s", line)
		}
	}
	for _, line := range excused {
		if !slices.Contains(reported, line) {
			t.Errorf("excused, but not reported: %s", line)
		}
	}
}

// checkGoPrograms compiles, in a module of their own, programs that were written for the release.
func (r release) checkGoPrograms(t *testing.T) {
	t.Parallel()
	testbed.Heavy(t)
	for _, root := range []string{r.tree, testbed.Root(t)} {
		dir := t.TempDir()
		write(t, dir+"/program/main.go", read("testdata/released/program.go"))
		write(t, dir+"/controller/main.go", read(r.tree+"/examples/controller/main.go"))
		write(t, dir+"/go.sum", read(root+"/go.sum"))
		write(t, dir+"/go.mod", read(root+"/go.mod"))
		in(t, dir, "go", "mod", "edit", "-module=example.com/outside", "-require="+module+"@v0.0.0", "-replace="+module+"="+root)
		in(t, dir, "go", "build", "./...")
	}
}
