package e2e

import (
	"strings"
	"testing"

	"github.com/ssmd/ssmd/internal/conformance"
	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
)

func TestAnsiblePlaybookOnAHardenedNode(t *testing.T) {
	playbook := testbed.Shared(t, "playbook")
	withEachAnsible(t, testbed.On(sandbox.Harden(sandbox.Node{})), func(t *testing.T, c controller) {
		run := "ansible-playbook " + playbook + "/site.yml -e app_dir=/home/ssm-user/orders -e fetch_dir=" + c.scratch
		contains(t, c.Run(run), "ok=20   changed=13")
		contains(t, c.Run(run), "ok=20   changed=0")
	})
}

func TestAnsibleBecomeBehindASudoThatLogs(t *testing.T) {
	node := withSudoers("Defaults log_output")
	node.Setup += `echo ssm-user:123456 | chpasswd; echo 'ssm-user ALL=(ALL) ALL' >/etc/sudoers.d/ssm-agent-users`
	withEachAnsible(t, testbed.On(node), func(t *testing.T, c controller) {
		c.Write("play.yml", `- hosts: node
  gather_facts: false
  vars: {ansible_become: true, ansible_become_password: 123456}
  tasks:
    - {command: id -un, register: who, failed_when: "who.stdout != 'root'"}
    - {raw: "echo x >>{{ scratch }}/once; seq 1 200000", register: long}
    - {copy: {content: "{{ long.stdout }}", dest: "{{ scratch }}/long"}, delegate_to: localhost, vars: {ansible_become: false}}
`)
		c.Run("ansible-playbook play.yml")
		equal(t, "the output", read(c.scratch+"/long"), conformance.Count(200000))
		equal(t, "runs", read(c.scratch+"/once"), "x\n")
	})
}

func TestAnsibleSynchronize(t *testing.T) {
	testbed.Need(t, "rsync")
	withEachAnsible(t, testbed.On(sandbox.Harden(sandbox.Node{Tags: map[string]string{"Name": "web 1"}})), func(t *testing.T, c controller) {
		keys := c.NewUser("host")
		c.inventory("web ansible_aws_ssm_instance_id='name:web 1' ansible_user=ubuntu ansible_aws_ssm_access_key_id=" + keys.ID + " ansible_aws_ssm_secret_access_key=" + keys.Secret)
		write(t, c.scratch+"/it's here/d/f", noise(1, 300_000))
		touch(t, c.scratch+"/it's here/not this")
		output := c.Run(`ansible-playbook -vvv "$PLAYS/synchronize.yml" -e '{"there": "/home/ssm-user/a site/"}'`)
		equal(t, "a key is in the output", strings.Contains(output, keys.Secret), false)
		equal(t, "what came back", read(c.scratch+"/back/f"), noise(1, 300_000))
		equal(t, "who started sessions", signers(c.User, "StartSession"), "host")
		contains(t, c.Run("ansible-doc ssmd.ssm.synchronize"), "delay_updates")
	})
}
