"""The pages that show runs. Each package has a folder of the same name under templates/."""
