package interop

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
	. "github.com/ssmd/ssmd/internal/testbed/helpers"
)

const audited = `echo "audit: {file: $PWD/audit}" >ssmd.yaml; ssmd stop; export SSMD_CONFIG=$PWD/ssmd.yaml; `

// notingPython makes the interpreter one that notes each of its starts, and what a file held then.
func (c controller) notingPython(t *testing.T) (starts func() int) {
	t.Helper()
	Write(t, c.scratch+"/state", "old")
	Write(t, c.scratch+"/python3", "#!/bin/sh\necho >>"+c.scratch+"/starts\nSEEN=$(cat "+c.scratch+"/state) exec /usr/bin/python3\n")
	Write(t, c.scratch+"/starts", "")
	Must(t, os.Chmod(c.scratch+"/python3", 0o755), os.Chmod(c.scratch+"/starts", 0o666), os.Chmod(c.scratch+"/state", 0o666))
	c.inventory("node ansible_python_interpreter=" + c.scratch + "/python3")
	return func() int {
		defer Write(t, c.scratch+"/starts", "")
		return len(Read(c.scratch + "/starts"))
	}
}

func TestAnsibleStartsTheNextModuleAhead(t *testing.T) {
	withEachAnsible(t, testbed.Options{}, func(t *testing.T, c controller) {
		starts := c.notingPython(t)
		c.Write("play.yml", `- hosts: node
  gather_facts: false
  tasks:
    - {shell: "echo {{ item }} >>{{ scratch }}/runs", loop: [1, 2, 3, 4, 5, 6]}
    - wait_for: {path: "{{ scratch }}/starts", search_regex: '\n{7}', timeout: 30}
      vars: {ansible_connection: local, ansible_python_interpreter: /usr/bin/python3}
      when: expects_one_more is defined
`)
		c.Run("ansible-playbook play.yml -e expects_one_more=1")
		Equal(t, "the modules' runs", Read(c.scratch+"/runs"), "1\n2\n3\n4\n5\n6\n")
		Eventually(t, "no command is left", func() bool { return !strings.Contains(c.Run("ssmd ps"), "python3") })
		// If all that were started ahead went unused, there would be twice as many as modules.
		if count := starts(); count <= 6 || count >= 11 {
			t.Errorf("6 modules took %d starts", count)
		}

		c.Run("ansible-playbook play.yml -e ansible_ssmd_warm_modules=false")
		Equal(t, "starts without warm modules", starts(), 6)
		c.Run(audited + "ansible-playbook play.yml")
		Equal(t, "starts with an audit log", starts(), 6)
	})
}

func TestAModuleThatIsStartedAheadMissesNothing(t *testing.T) {
	withEachAnsible(t, testbed.Options{}, func(t *testing.T, c controller) {
		starts := c.notingPython(t)
		c.Write("play.yml", `- hosts: node
  gather_facts: false
  tasks:
    - ping:
    - shell: "echo module >{{ scratch }}/state"
    - command: printenv SEEN
    - raw: "echo raw >{{ scratch }}/state"
    - command: printenv SEEN
    - {raw: "ssmd exec -n node 'echo outside >{{ scratch }}/state'", vars: {ansible_connection: local}}
    - command: printenv SEEN
    - {raw: "echo reset >{{ scratch }}/state", vars: {ansible_connection: local}}
    - meta: reset_connection
    - command: printenv SEEN
`)
		var seen []string
		for _, match := range regexp.MustCompile(`"stdout": "(\w+)"`).FindAllStringSubmatch(c.Run("ansible-playbook -v play.yml"), -1) {
			seen = append(seen, match[1])
		}
		Equal(t, "what each interpreter saw at its start", strings.Join(seen, " "), "module raw outside reset")
		Fired(t, "starts that went unused", starts()-6)
	})
}

func TestAnsibleDoesNotWaitForItsTemporaryFolder(t *testing.T) {
	bin := testbed.Dir(t)
	Write(t, bin+"/chmod", `#!/bin/sh
case $* in u+*fragile* | [0-7]*cramped*) echo chmod is broken >&2; exit 1 ;; esac
exec /bin/chmod "$@"
`)
	Must(t, os.Chmod(bin+"/chmod", 0o755))
	withEachAnsible(t, testbed.On(sandbox.Node{Profile: "PATH=" + bin + ":$PATH"}), func(t *testing.T, c controller) {
		there := testbed.Dir(t)
		copyBy := func(remoteTmp, name string) string {
			return "ansible node -m copy -a 'content=s3cret dest=" + there + "/" + name + "' -e ansible_remote_tmp=" + remoteTmp
		}
		isEmpty := func(folder string) func() bool {
			return func() bool { return c.Run("ls -A "+folder) == "" }
		}

		Contains(t, c.Run(audited+copyBy(there+"/tmp", "a")), "CHANGED")
		Eventually(t, "the folder goes", isEmpty(there+"/tmp"))
		calls := regexp.MustCompile(`"event":"start".*"method":"(Exec|Put)".*`).FindAllString(Read(c.Home+"/audit"), -1)
		Equal(t, "calls but for the warm-up: stat, put, copy and rm", len(calls)-strings.Count(strings.Join(calls, ""), `"exit 0"`), 4)
		Equal(t, "the log has the content", strings.Contains(Read(c.Home+"/audit"), "s3cret"), false)

		Contains(t, c.all(copyBy(there+"/a/tmp", "b")), "UNREACHABLE", "Failed to create temporary directory", "Not a directory")
		// 2.14 goes on after any error in its search for an interpreter.
		Contains(t, c.all(copyBy(there+"/a/tmp", "a")+" -e ansible_python_interpreter=auto_silent"), "UNREACHABLE", "Not a directory")
		Contains(t, c.all(copyBy(there+"/fragile", "b")), "FAILED", "Failed to set execute bit", "chmod is broken")
		Eventually(t, "the folder goes after a failure", isEmpty(there+"/fragile"))
		for _, warm := range []string{"true", "false"} {
			failed := c.all(copyBy(there+"/cramped", "b") + " -e ansible_ssmd_warm_modules=" + warm)
			Contains(t, failed, "FAILED", "Failed to transfer a file", "chmod is broken")
		}
		Equal(t, "what is there", c.Run("ls "+there), "a\ncramped\nfragile\ntmp\n")

		Contains(t, c.Run(copyBy(`"'`+there+`/odd%name'"`, "c")), "CHANGED")
		Equal(t, "a copy by a folder whose name is not plain", Read(there+"/c"), "s3cret")
	})
}

func TestAScriptThatTimesOutLeavesNoFile(t *testing.T) {
	withEachAnsible(t, testbed.Options{}, func(t *testing.T, c controller) {
		there := testbed.Dir(t)
		c.Write("hang.sh", "#!/bin/sh\nls -A "+there+"/tmp >"+there+"/seen\nexec sleep 667\n")
		script := "ansible node -m script -e ansible_remote_tmp=" + there + "/tmp -a "
		for seconds := 2; seconds < 50 && Read(there+"/seen") == ""; seconds *= 2 { // a busy machine starts it late
			c.Try(fmt.Sprint(script, "hang.sh --task-timeout ", seconds))
		}
		Fired(t, "the script hung in its folder", len(Read(there+"/seen")))
		Eventually(t, "the folder goes", func() bool { return c.Run("ls -A "+there+"/tmp") == "" })

		c.Write("mimic.sh", "#!/bin/sh\nprintf 'x\\nssmd-step-failed-0\\n' >&2\n")
		Contains(t, c.Run(script+"mimic.sh"), "CHANGED")
	})
}

func TestAnsibleUploadsAnyBytesWithTheNextCommand(t *testing.T) {
	files := map[string]string{"empty": "", "dash": "-n", "shell": "'$(id)' `id` %s \\0 \\c\n\n", "large": strings.Repeat("\n", 20<<10)}
	for value := range 256 {
		files["bytes"] += string([]byte{byte(value), '7'})
	}
	var nodes []sandbox.Node
	for _, shell := range []string{"dash", "bash", "busybox"} {
		bin := testbed.Dir(t)
		Must(t, os.Symlink(testbed.Need(t, shell), bin+"/sh"))
		nodes = append(nodes, sandbox.Node{ID: shell, Profile: "PATH=" + bin + ":$PATH"})
	}
	withEachAnsible(t, testbed.On(nodes...), func(t *testing.T, c controller) {
		there := testbed.Dir(t)
		for name, content := range files {
			c.Write("files/"+name, content)
		}
		c.inventory("dash\nbash\nbusybox ansible_ssmd_warm_modules=false")
		output := c.Run("ansible all -vvv -m copy -a 'src=files/ dest=" + there + "/{{ inventory_hostname }}/'")
		Equal(t, "puts, of the large file", strings.Count(output, "EXEC ssmd put "), len(nodes))
		for _, node := range nodes {
			for name, content := range files {
				Equal(t, node.ID+"/"+name, Read(there+"/"+node.ID+"/"+name), content)
			}
			Equal(t, "files", c.Run("ls "+there+"/"+node.ID+" | wc -l"), "5\n")
		}
	})
}
