from hookfold.host.cli import main

main(prog_name="hookfold")
