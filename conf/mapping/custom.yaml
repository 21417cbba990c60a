# mapping=custom mapping.function=my_module.my_function
kind: custom
