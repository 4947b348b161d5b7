#!/usr/bin/env bash
# An operator in bash: each ConfigMap labelled `order` gets one Secret, and an annotation that names it.
# The argument chooses a sound operator, or one with a classic bug.
variant=$1
kubectl=${KUBECTL:-kubectl}

make_secret() { # ORDER NAMING
  $kubectl create --validate=false -o jsonpath='{.metadata.name}' -f - <<<"
{\"apiVersion\": \"v1\", \"kind\": \"Secret\", \"metadata\": {$2, \"labels\": {\"for\": \"$1\"}}}"
}
record() { $kubectl annotate --overwrite configmap "$1" secret="$2" >/dev/null; }
watch() { $kubectl get "$1" -l "$2" --watch --output-watch-events -o jsonpath="{.type} $3"'{"\n"}'; }

reconcile() { # EVENT ORDER RECORDED
  case $variant in
    sound) # A fixed name makes every step safe to repeat.
      [[ $3 ]] && return
      $kubectl get secret "$2" &>/dev/null || make_secret "$2" "\"name\": \"$2\"" >/dev/null || return
      record "$2" "$2" ;;
    crash) # Only the annotation remembers the Secret, and a crash can come before it is written.
      [[ $3 ]] || { name=$(make_secret "$2" "\"generateName\": \"$2-\"") && record "$2" "$name"; } ;;
    missed-event) # It acts on a change, which a watch need never show.
      [[ $1 == MODIFIED && -z $3 ]] || return 0
      make_secret "$2" "\"name\": \"$2\"" >/dev/null
      record "$2" "$2" ;;
    stale-cache) # It trusts its cache to know of the Secret that it has just made.
      [[ -s $cache ]] || { make_secret "$2" "\"generateName\": \"$2-\"" >/dev/null && record "$2" made; } ;;
    looping) record "$2" "$RANDOM" ;;
  esac
}

cache=$(dirname "$KUBECONFIG")/secrets
[[ $variant == stale-cache ]] && watch secrets for '{.object.metadata.name}' >"$cache" &
watch configmaps order '{.object.metadata.name} {.object.metadata.annotations.secret}' |
  while read -r event order recorded; do
    [[ $event == ERROR ]] && exit 1
    [[ $event == DELETED ]] || reconcile "$event" "$order" "$recorded" || exit 1
  done
