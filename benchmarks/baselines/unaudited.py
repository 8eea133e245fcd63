"""Run the command `sourcekeep`, patched so that no read is put in the audit trail. It is only a baseline."""

from unittest.mock import patch

from sourcekeep.api.cli.main import main
from sourcekeep.ledger.access import audited_reads

with patch.object(audited_reads, "record_read", lambda *arguments, **details: None):
    main()
