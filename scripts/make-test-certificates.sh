#!/usr/bin/env bash
# Makes tests/certificates/, whose kinds `allot certs` cannot make. Each file has a key and its
# certificate. It needs OpenSSL 3.0, since later ones no longer write version 1.
set -euo pipefail
cd "$(dirname "$0")/../tests/certificates"

# Takes the name, the key's curve and the signer's name, and then any extensions.
certify() {
    local file=$1.pem signer=(-CA "$3.pem") extensions=()
    [ "$1" = "$3" ] && signer=(-key "$file")
    [ -n "${4:-}" ] && extensions=(-extfile /dev/fd/3)
    openssl genpkey -algorithm EC -pkeyopt "ec_paramgen_curve:$2" -out "$file"
    local certificate
    certificate=$(openssl req -new -key "$file" -subj "/CN=$1/OU=coordinator" |
        openssl x509 -req -days 36500 "${signer[@]}" "${extensions[@]}" 3<<<"${4:-}")
    echo "$certificate" >>"$file"
}

host=subjectAltName=IP:127.0.0.1
certify version-1-ca P-256 version-1-ca
certify p521-ca P-521 p521-ca basicConstraints=CA:true
certify sound P-256 version-1-ca $host
certify version-1 P-256 version-1-ca
certify p521-key P-521 version-1-ca $host
certify from-p521-ca P-256 p521-ca $host
