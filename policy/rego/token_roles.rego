# The roles that a token can carry.
#
# To define a role of your own, give it its actions in a file of your own:
#
#	extra_grants["support"] := {"events.read", "histories.list"}
package sourcekeep

# These two definitions add nothing. They keep the policy compiling where no other file has the rule.
default grants := {}

extra_grants[role] := set() if some role in []

granting_roles contains role if {
	is_names(input.principal.roles)
	some role in input.principal.roles
	is_name(input.action)
	input.action in extra_grants[role]
}

token_roles := sort(((built_in_token_roles | object.keys(grants)) | object.keys(extra_grants)) - {"owner"})

# Whether any of the caller's roles has the action. A server asks this before it reads a request's body.
role_has_action := count(granting_roles) > 0
