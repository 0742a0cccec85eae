// Swagger UI's dark theme goes by a class.
const follow = () => document.documentElement.classList.toggle("dark-mode", document.documentElement.dataset.theme === "dark");
follow();
addEventListener("themechange", follow);
