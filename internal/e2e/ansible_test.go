package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
)

// controller is a user with one version of Ansible, and the collection installed by it.
type controller struct {
	*testbed.User
	scratch string
}

// withEachAnsible runs a test for each ansible-playbook in the list SSMD_TEST_ANSIBLE, or for the one on PATH.
func withEachAnsible(t *testing.T, o testbed.Options, test func(*testing.T, controller)) {
	t.Helper()
	t.Parallel()
	programs := filepath.SplitList(os.Getenv("SSMD_TEST_ANSIBLE"))
	if len(programs) == 0 {
		programs = []string{testbed.Need(t, "ansible-playbook")}
	}
	for i, program := range programs {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			c := controller{testbed.NewUser(t, o), testbed.Dir(t)}
			ssmd := testbed.Need(t, "ssmd")
			c.Env = append(c.Env, "PATH="+filepath.Dir(ssmd)+":"+filepath.Dir(program)+":"+os.Getenv("PATH"), "ANSIBLE_INVENTORY="+c.Home+"/inventory",
				"ANSIBLE_NOCOLOR=1", "ANSIBLE_HOST_PATTERN_MISMATCH=error", "PLAYS="+testbed.Root(t)+"/internal/e2e/testdata/ansible")
			c.inventory("node")
			t.Log(c.Run("ansible-galaxy --version | head -n 1; ansible-galaxy collection install " + testbed.Root(t) + "/ansible >&2"))
			test(t, c)
		})
	}
}

func (c controller) inventory(hosts string) {
	c.Write("inventory", hosts+"\n[all:vars]\nansible_connection=ssmd.ssm.ssmd\nansible_python_interpreter=/usr/bin/python3\n"+
		"ansible_aws_ssm_retries=0\nscratch="+c.scratch+"\n")
	_ = os.Chmod(c.Home+"/inventory", 0o644) // or Ansible would run it
}

func (c controller) all(script string) string {
	got := c.Try(script)
	return got.Stdout + got.Stderr
}

var isolated = testbed.On(sandbox.Node{Isolated: true})

func TestAnsiblePlaybookTakesOneSession(t *testing.T) {
	playbook := testbed.Shared(t, "playbook")
	withEachAnsible(t, isolated, func(t *testing.T, c controller) {
		run := "ansible-playbook " + playbook + "/site.yml -e app_dir=/var/tmp/orders -e fetch_dir=" + c.scratch
		contains(t, c.Run(run), "ok=20   changed=13")
		first := c.Counts().BytesIn
		contains(t, c.Run(run), "ok=20   changed=0")
		equal(t, "starts", c.Succeeded("StartSession"), 1)
		t.Logf("bytes sent: %d, then %d", first, c.Counts().BytesIn-first)
	})
}

func TestAnsibleBecome(t *testing.T) {
	const setup = `useradd -m strict; useradd -m stricter; printf 'ssm-user:sudo-secret\nroot:root-secret\n' | chpasswd
		printf '%s\n' 'Defaults timestamp_timeout=0' 'Defaults>strict,stricter requiretty' \
			'ssm-user ALL=(root,stricter) ALL' 'ssm-user ALL=(app,strict) NOPASSWD:ALL' >/etc/sudoers.d/ssm-agent-users`
	withEachAnsible(t, testbed.On(sandbox.Node{Isolated: true, Setup: setup}), func(t *testing.T, c controller) {
		c.Env = append(c.Env, "SUDO_PASSWORD=sudo-secret", "ROOT_PASSWORD=root-secret", "SSMD_CONFIG="+c.Write("ssmd.yaml", "log_level: debug\naudit: {file: audit}\n"))
		logs := c.Run(`ansible-playbook -vvvv "$PLAYS/become.yml"; cat audit "$SSMD_STATE_DIR/daemon.log"`)
		if contains(t, logs, "--side-tty"); strings.Contains(logs, "-secret") {
			t.Error("a password is in a log")
		}
		for _, method := range []string{"sudo", "su"} {
			ping := "ansible node -m ping -b --become-method " + method
			contains(t, c.all(ping), "Missing "+method+" password")
			contains(t, c.all(ping+" -e ansible_become_password=wrong"), "Incorrect "+method+" password")
		}
	})
}

func TestAnsibleBehaviour(t *testing.T) {
	withEachAnsible(t, testbed.On(sandbox.Node{Isolated: true}, sandbox.Node{ID: "i-bare", Without: []string{"python"}}), func(t *testing.T, c controller) {
		c.inventory("node id=node ansible_aws_ssm_instance_id=\"{{ id }}\"\nbare ansible_host=i-bare\ngone")
		output := regexp.MustCompile(" +").ReplaceAllString(c.all(`ansible-playbook "$PLAYS/behaviour.yml"`), " ")
		contains(t, output, "gone : ok=0 changed=0 unreachable=1 failed=0", "unreachable=0 failed=0 skipped=0 rescued=0 ignored=1", "TARGET_NOT_CONNECTED")
		equal(t, "runs of the command that exits 255", read(c.scratch+"/once"), "x\n")
		equal(t, "starts", c.Succeeded("StartSession"), 3)
		eventually(t, "the timed-out command ends", func() bool { return !runs(c.Sandbox, "sleep 659") })

		c.inventory("fork[01:12] ansible_aws_ssm_instance_id=node ansible_host=ignored")
		equal(t, "answers", strings.Count(c.Run("ansible all -f 12 -m ping"), "pong"), 12)
		equal(t, "starts", c.Succeeded("StartSession"), 3)
	})
}

func TestAnsibleReboot(t *testing.T) {
	withEachAnsible(t, testbed.Options{}, func(t *testing.T, c controller) {
		write(t, c.scratch+"/boot", "first")
		play := c.Command("sh", "-c", `ansible-playbook "$PLAYS/reboot.yml" 2>&1`)
		var output bytes.Buffer
		play.Stdout = &output
		must(t, play.Start())
		eventually(t, "the node is told to reboot", func() bool { return strings.Contains(names(c.scratch), "down") })
		c.SetOnline(testbed.Node, false)
		lift := c.Refuse(sandbox.Refusal{Action: "TerminateSession", Code: sandbox.InternalError})
		fired(t, "silenced", c.Silence(""))
		time.Sleep(20 * time.Second)
		write(t, c.scratch+"/boot", "second")
		c.SetOnline(testbed.Node, true)
		if err := play.Wait(); err != nil {
			t.Errorf("%v: %s", err, &output)
		}
		fired(t, "TerminateSession failed", len(c.Calls("TerminateSession")))
		lift()
	})
}

func TestAnsibleIdentity(t *testing.T) {
	withEachAnsible(t, testbed.On(sandbox.Node{KMS: true}), func(t *testing.T, c controller) {
		keys := c.NewUser("host")
		c.Env = append(c.Env, "AWS_PROFILE=a", "AWS_SHARED_CREDENTIALS_FILE="+c.Write("keys", section("a", c.NewUser("a"))+section("b", c.NewUser("b"))))
		c.inventory(fmt.Sprintf(`h1 ansible_host=node ansible_aws_ssm_profile=b
h2 ansible_host=node ansible_aws_ssm_role_arn=%sx
h3 ansible_host=node ansible_aws_ssm_role_arn=%[1]sy
h4 ansible_host=node ansible_aws_ssm_access_key_id=%s ansible_aws_ssm_secret_access_key=%s`, rolePrefix, keys.ID, keys.Secret))
		if output := c.Run("ansible all -f 1 -vvvv -m raw -a true"); strings.Contains(output, keys.Secret) || strings.Contains(output, keys.ID) {
			t.Error("a key is in the output")
		}
		equal(t, "who made data keys", signers(c.User, "GenerateDataKey"), "b x y host")
		c.Refuse(sandbox.Refusal{Action: "GenerateDataKey", Principal: "host", Code: sandbox.AccessDenied})
		contains(t, c.all("ssmd close; ansible h4 -m raw -a true"), "UNREACHABLE", "kms:GenerateDataKey", sandbox.KeyID)
		contains(t, c.all("SSMD_ADDR=unix:///none ansible h4 -m raw -a true"), "uses its own credentials")
		contains(t, c.all("ansible h1 -m raw -a true -e ansible_ssmd_executable=/no/ssmd"), "/no/ssmd is not installed")
	})
}

func TestAnsibleInstallsAndDocuments(t *testing.T) {
	testbed.Need(t, "git")
	withEachAnsible(t, testbed.Options{}, func(t *testing.T, c controller) {
		c.Run("mkdir repo; cp -R " + testbed.Root(t) + `/ansible repo; cd repo; git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm test
			ansible-galaxy collection build ansible`)
		for _, source := range []string{"repo/ssmd-ssm-*.tar.gz", `"git+file://$PWD/repo/.git#/ansible/"`} {
			doc := c.Run("rm -r .ansible/collections; ansible-galaxy collection install " + source + "; ansible-doc -t connection ssmd.ssm.ssmd")
			contains(t, doc, "ansible_aws_ssm_bucket_sse_kms_key_id", "ansible_ssmd_warm_modules")
		}
	})
}

func TestAnsibleOverSSHPluginAndMitogen(t *testing.T) {
	testbed.Need(t, "sftp")
	withEachAnsible(t, isolated, func(t *testing.T, c controller) {
		c.Write("play.yml", `- hosts: node
  gather_facts: false
  tasks:
    - {copy: {content: hello, dest: /etc/greeting, mode: "0644"}, become: true}
    - {command: cat /etc/greeting, register: result, failed_when: "result.stdout != 'hello'"}
    - meta: reset_connection
`)
		run := `ANSIBLE_SSH_EXECUTABLE=ssmd-ssh ansible-playbook play.yml -e ansible_connection=ssh -e 'ansible_sftp_extra_args=-Sssmd-ssh'`
		contains(t, c.Run("ANSIBLE_SSH_TRANSFER_METHOD=sftp "+run), "ok=2")
		if strings.Contains(c.Run("ansible --version"), "/usr/lib/python3/dist-packages") { // Debian's Mitogen suits Debian's Ansible
			const strategies = "/usr/lib/python3/dist-packages/ansible_mitogen/plugins/strategy"
			if names(strategies) == "" {
				testbed.Missing(t, "ansible-mitogen")
			}
			contains(t, c.Run("ANSIBLE_STRATEGY_PLUGINS="+strategies+" ANSIBLE_STRATEGY=mitogen_linear "+run+" -vvv"), "ok=2", "mitogen")
		}
	})
}

func TestAnsibleOnWindows(t *testing.T) {
	withEachAnsible(t, testbed.On(sandbox.Node{Windows: true}), func(t *testing.T, c controller) {
		write(t, c.scratch+"/a", noise(1, 100_000))
		c.Run(`ansible-playbook "$PLAYS/windows.yml"`)
		equal(t, "the copy", read(c.scratch+"/c"), read(c.scratch+"/a"))
	})
}

// material makes what the differential playbook installs.
func material(t *testing.T, c controller) string {
	t.Helper()
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"tiny.py": "VERSION = 7\n", "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
		"tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "tiny-1.dist-info/RECORD": "",
	} {
		w, err := archive.Create(name)
		must(t, err, second(w.Write([]byte(content))))
	}
	must(t, archive.Close())
	write(t, c.scratch+"/tiny-1-py3-none-any.whl", wheel.String())
	write(t, c.scratch+"/tiny/DEBIAN/control", "Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n")
	c.Run("cd " + c.scratch + `; dpkg-deb -b tiny; tar czf files.tgz tiny; cd tiny; git init -q -b main; git add .
		git -c user.name=test -c user.email=test@example.com commit -qm test`)
	return c.scratch
}

func TestWarmAndPlainModulesAgree(t *testing.T) {
	for _, program := range []string{"git", "dpkg-deb", "/usr/bin/pip3"} {
		testbed.Need(t, program)
	}
	withEachAnsible(t, testbed.On(sandbox.Node{ID: "warm", Isolated: true}, sandbox.Node{ID: "plain", Isolated: true}), func(t *testing.T, c controller) {
		url := mock(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Date"] = nil
			fmt.Fprint(w, "hello")
		})
		c.Env = append(c.Env, "ANSIBLE_LIBRARY="+testbed.Root(t)+"/internal/e2e/testdata/ansible/library")
		extra := " -e material=" + material(t, c) + " -e url=" + url
		// Times, and the names of temporary files, differ between any two runs.
		varying := regexp.MustCompile(`"(start|end|delta|elapsed)": "?[0-9: .-]+|ansible-(tmp|moduletmp|local)-[\w.-]+|_payload_\w+|/tmp\w{8}|/\.source\w*`)
		results := map[string][]string{}
		for node, warm := range map[string]bool{"warm": true, "plain": false} {
			on := fmt.Sprint(" -e ansible_host=", node, " -e ansible_ssmd_warm_modules=", warm)
			contains(t, c.Run("ansible node -m misbehave -a how=parent"+on), fmt.Sprint(`"warm": `, warm))
			results[node] = strings.Split(varying.ReplaceAllString(c.Run(`ansible-playbook -v "$PLAYS/differential.yml"`+on+extra), ""), "\nTASK ")
			warmProcesses := 0
			for _, line := range c.Processes(node) {
				warmProcesses += map[bool]int{true: 1}[strings.HasSuffix(line, "python3") || strings.HasSuffix(line, "bin/python")]
			}
			if warmProcesses > 4+2 || (warmProcesses > 0) != warm { // four for ssm-user; root's and app's
				t.Errorf("%d warm processes on %s", warmProcesses, node)
			}
		}
		equal(t, "tasks", len(results["warm"]), len(results["plain"]))
		for i, plain := range results["plain"] {
			if warm := results["warm"][i]; warm != plain {
				t.Errorf("warm: %s\nplain: %s", warm, plain)
			}
		}
		contains(t, strings.Join(results["warm"], ""), "4321]", `"zone": "JST"`, `"imported": 22`, `"imported": 7`, "Missing sudo password", "ignored=6")
	})
}
