# All that Sourcekeep's token needs, with the default mounts. It can neither delete nor export a root key.
path "secret/data/sourcekeep/*"     { capabilities = ["create", "read", "update"] }
path "secret/metadata/sourcekeep/*" { capabilities = ["read", "list"] }
path "secret/destroy/sourcekeep/*"  { capabilities = ["update"] }
path "secret/config"                { capabilities = ["read"] }

# Vault's policy named default has these two as well.
path "auth/token/lookup-self" { capabilities = ["read"] }
path "auth/token/renew-self"  { capabilities = ["update"] }

path "transit/keys/sourcekeep-*" {
  capabilities      = ["create", "read", "update"]
  denied_parameters = { "exportable" = [], "allow_plaintext_backup" = [], "deletion_allowed" = [] }
}
path "transit/encrypt/sourcekeep-*" { capabilities = ["update"] }
path "transit/decrypt/sourcekeep-*" { capabilities = ["update"] }
path "transit/rewrap/sourcekeep-*"  { capabilities = ["update"] }
