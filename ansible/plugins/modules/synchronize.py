"""The manual of the action of this name, which does all the work on the controller."""

DOCUMENTATION = r"""
module: synchronize
short_description: Run rsync between the controller and a node, over ssmd
description:
  - Takes the arguments of C(ansible.posix.synchronize), which works only with connections that it knows by name.
  - Both ends need rsync. On the node it runs as the session's user, or with C(become) through a sudo that asks no password.
author: The ssmd authors
options:
  src: {description: What to copy. With a trailing slash it is the directory's contents., type: path, required: true}
  dest: {description: Where to put it., type: path, required: true}
  mode: {description: With C(pull) the source is on the node., type: str, choices: [push, pull], default: push}
  archive: {description: Turns on the next six., type: bool, default: true}
  recursive: {description: Descend into directories., type: bool}
  links: {description: Copy symlinks as symlinks., type: bool}
  perms: {description: Keep modes., type: bool}
  times: {description: Keep times., type: bool}
  owner: {description: Keep owners. Only root can., type: bool}
  group: {description: Keep groups., type: bool}
  checksum: {description: Compare contents and not times., type: bool, default: false}
  compress: {description: Compress on the way., type: bool, default: true}
  copy_links: {description: Copy what symlinks lead to., type: bool, default: false}
  delay_updates: {description: Put all files in place at the end. It also heeds C(.rsync-filter) files., type: bool, default: true}
  delete: {description: Remove what the source lacks., type: bool, default: false}
  dirs: {description: Copy directories without descending., type: bool, default: false}
  existing_only: {description: Create no new file., type: bool, default: false}
  partial: {description: Keep a file that arrived in part., type: bool, default: false}
  quiet: {description: Have rsync list nothing. The task then never reports a change., type: bool, default: false}
  link_dest: {description: Hard-link to identical files in these directories., type: list, elements: str}
  rsync_opts: {description: More options for rsync., type: list, elements: str}
  rsync_path: {description: The command that starts rsync on the node. C(become) then does not apply., type: str}
  rsync_timeout: {description: Seconds of silence after which rsync gives up., type: int, default: 0}
  dest_port: {description: Accepted and not used., type: int}
  private_key: {description: Accepted and not used., type: path}
  set_remote_user: {description: Accepted and not used., type: bool}
  ssh_connection_multiplexing: {description: Accepted and not used., type: bool}
  use_ssh_args: {description: Accepted and not used., type: bool}
  verify_host: {description: Accepted and not used., type: bool}
"""

EXAMPLES = r"""
- ssmd.ssm.synchronize:
    src: site/
    dest: /srv/site/
    delete: true
  become: true
"""
