# mapping=rules "+mapping.rules.low=bidder_0" "+mapping.rules.rest=*"
kind: rules
