set -eu

# The first key goes to a file, since logs are copied to other places.
keys=$(smearscope keys list)
if [ -z "$keys" ]; then
    (umask 077 && smearscope keys create first >"$SMEARSCOPE_DATA_DIR/first-api-key")
fi
exec smearscope serve "$@"
