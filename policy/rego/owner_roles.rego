# The roles with which the owner acts. The owner is whoever runs the command line or opens the ledger as a library.
package sourcekeep

built_in_token_roles := {"agent", "operator", "privacy", "auditor", "admin"}

owner_roles := sort(built_in_token_roles | {"owner"})
