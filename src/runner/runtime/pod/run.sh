# Finds the program on the image's PATH. Given a bare name, busybox would prefer its own applet.
# shellcheck shell=sh disable=SC2154
case $snugfit_program in */*) start "$snugfit_program" ;; esac
set -f
IFS=:
for snugfit_in in $snugfit_path; do
    [ ! -f "${snugfit_in:-.}/$snugfit_program" ] || [ ! -x "${snugfit_in:-.}/$snugfit_program" ] || start "${snugfit_in:-.}/$snugfit_program"
done
echo "$snugfit_program: not found in the image's PATH" >&2
exit 127
