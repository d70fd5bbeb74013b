package interop

import (
	"github.com/ssmd/ssmd/internal/testbed"
	. "github.com/ssmd/ssmd/internal/testbed/helpers"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestAnsibleShim(t *testing.T) {
	withEachAnsible(t, testbed.Options{}, func(t *testing.T, c controller) {
		// The wrapper notes each start of ssmd, and the pid and socket of a shim.
		wrapper := c.Write("wrapper", "#!/bin/sh\ncd "+c.scratch+`
echo "$1" >>starts
[ "$1" != shim ] || { echo $$ >pid; ln -sf "$2" socket; }
exec ssmd "$@"
`)
		c.Env = append(c.Env, "ANSIBLE_SSMD_EXECUTABLE="+wrapper)
		starts := func() string {
			defer Write(t, c.scratch+"/starts", "")
			all := Read(c.scratch + "/starts")
			return strings.Repeat("shim ", strings.Count(all, "shim")) + strings.Repeat("exec ", strings.Count(all, "exec"))
		}

		c.Run(`ansible-playbook "$PLAYS/shim.yml" --skip-tags kill`)
		Equal(t, "starts of ssmd", starts(), "shim exec ")
		Equal(t, "sessions", c.Succeeded("StartSession"), 2)
		command := "/proc/" + strings.TrimSpace(Read(c.scratch+"/pid")) + "/cmdline"
		Eventually(t, "the shim ends with the run", func() bool { return Read(command) == "" })

		wait := c.start(t, `ansible-playbook "$PLAYS/shim.yml" --tags kill`)
		Eventually(t, "the command runs", func() bool { return Runs(c.Sandbox, "sleep 663") })
		kill(t, Read(c.scratch+"/pid"))
		Contains(t, wait(), "the command may have run", "ok=4", "failed=0")
		Equal(t, "starts of ssmd", starts(), "shim exec exec ")
		Equal(t, "runs of the command whose shim died", Read(c.scratch+"/once"), "x\n")
		Eventually(t, "that command is cancelled", func() bool { return !Runs(c.Sandbox, "sleep 663") })

		Contains(t, c.Run("ANSIBLE_LOCAL_TEMP=$PWD/"+strings.Repeat("too-long-for-a-socket", 6)+" ansible node -m ping"), "pong")
		Equal(t, "starts of ssmd", starts(), "exec ")
	})
}

func TestAnsibleCopiesThroughTheShimAndAsksOnceForTheHome(t *testing.T) {
	withEachAnsible(t, testbed.Options{}, func(t *testing.T, c controller) {
		wrapper := c.Write("wrapper", "#!/bin/sh\necho $1 >>starts\n[ $1 != shim ] || ln -s $2 socket\nexec ssmd \"$@\"\n")
		Must(t, os.Chmod(wrapper, 0o755))
		c.Write("play.yml", `- hosts: node
  gather_facts: false
  tasks:
    - ping:
    - {wait_for: {path: "{{ playbook_dir }}/socket"}, vars: {ansible_connection: local}}
    - {copy: {content: "{{ item * 40000 }}", dest: "{{ there }}/{{ item }}"}, loop: [a, b]}
    - meta: reset_connection
    - copy: {content: c, dest: "{{ there }}/c"}
    - fetch: {src: "{{ there }}/b", dest: fetched, flat: true}
`)
		output := c.Run("ANSIBLE_SSMD_EXECUTABLE=" + wrapper + " ansible-playbook -vvv play.yml -e there=" + testbed.Dir(t) + "; cat fetched")
		Equal(t, "what was fetched", strings.HasSuffix(output, "\n"+strings.Repeat("b", 40000)), true)
		Equal(t, "questions for the home", len(regexp.MustCompile(`EXEC .*wrapper exec .*echo ~ `).FindAllString(output, -1)), 2)
		Equal(t, "transfers", len(regexp.MustCompile(`EXEC .*wrapper (put|get) `).FindAllString(output, -1)), 3)
		Equal(t, "transfers that started ssmd", c.Try("grep -c -e put -e get starts").Stdout, "0\n")
	})
}
