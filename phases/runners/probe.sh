# shellcheck shell=sh
# The probe and loader. It is typed as one line, so each statement ends in a
# separator. $0 is the session's nonce: lines without it, such as surplus
# copies of the probe, are ignored. It may be typed into a full-screen program
# by mistake, so it avoids the letters that quit or kill there.
stty -echo -isig -ixon -iexten -opost icanon;
echo "~$0 R 0";
while read -r _t _l; do
	[ "$_t" = "$0" ] && eval "$_l";
done
