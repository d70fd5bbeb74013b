[IO.File]::Delete($temp)
