"""One public function per command. Each checks its arguments and returns a result."""
